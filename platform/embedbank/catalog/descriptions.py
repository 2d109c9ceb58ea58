from embedbank.catalog.ownership import describe as describe
