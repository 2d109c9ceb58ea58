"""The HTTP API, its manual and the explorer page.

`server` starts the workers, and `app` puts the application together. A request passes `middleware` (key, limits and
metering) and reaches a route in `routes` with its `call`. The route reads the store through `live`, and answers with
`replies` or `bulk_replies`, or raises an error that `error_replies` turns into a reply. `schemas` declares the bodies,
`bodies` and `arrow_bodies` parse them, and `team_plans` keeps a training set to what was granted. `pages` serves
`explorer/` and `docs/`, the viewer of the document that `openapi` makes.
"""
