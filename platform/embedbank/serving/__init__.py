"""The HTTP API and the explorer page.

`server` starts the workers, and `app` puts the application together. A request passes `middleware` (key, limits and
metering) and reaches a route in `routes` with its `call`. The route reads the store through `live`, and answers with
`replies`, or raises an error that `error_replies` turns into a reply. `schemas` has the bodies of both directions.
"""
