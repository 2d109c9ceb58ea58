from embedbank.lifecycle.teams import granted_views as granted_views
