"""The routes that need a team's key, one module for each subject. `opening` has what those of embeddings share.

A new route is an `async` function on its module's `router`; a new module is listed in `app`. A route calls
`call.authorize` before it reads anything, and gives slow work to `call.live`. A POST route takes the call, then the
parts of its path in order, then `body`, and nothing else: see `middleware`. For /docs, it has an `example` of its
reply, a docstring that states its "Limits:", and a description of each field of its bodies, which are in `schemas`.
"""
