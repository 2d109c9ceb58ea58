"""The route that tells an owner who reads what it owns."""

from collections import Counter
from typing import cast

from fastapi import Response

from embedbank.catalog.ownership import owners
from embedbank.lifecycle.access import Shared
from embedbank.lifecycle.readers import reading_teams, stored_readers
from embedbank.lifecycle.usage import read_usage
from embedbank.serving.call import CurrentCall, team_router
from embedbank.serving.replies import example, json_reply
from embedbank.serving.schemas.readers import Owned, ReadersReply, ReadingTeam

router = team_router("Owners")


_ADS = {"team": "ads", "access": "granted", "pinned": 12, "requests": 40, "keys_read": 9000}
_USER = {"kind": "embedding", "name": "user", "teams": [_ADS | {"last_read": "2025-04-01T09:30:00Z"}]}
_EXAMPLE = {"owned": [_USER | {"models": 2, "training_sets": 0, "encoders": 0}]}


@router.get("/v1/readers", response_model=ReadersReply, responses=example(_EXAMPLE))
async def readers(call: CurrentCall) -> Response:
    """Who reads each embedding, table and model that this team owns: teams by name, and the rest by number.

    The counts of requests are up to a second old.
    """
    store = call.live.store

    def listing() -> ReadersReply:
        usage = read_usage(store)
        owned = []
        with store.catalog.read() as db:
            mine = [Shared(*named) for named, owner in sorted(owners(db).items()) if owner == call.team.name]
            for shared in mine:
                users = {(use.user_kind, use.user_name, use.user_number) for use in stored_readers(db, shared)}
                counts = Counter(kind for kind, _, _ in users)
                owned.append(
                    Owned(
                        kind=shared.kind,
                        name=shared.name,
                        teams=cast(list[ReadingTeam], reading_teams(store, db, shared, usage)),
                        models=counts["model"],
                        training_sets=counts["training_set"],
                        encoders=counts["embedding"],
                    )
                )
        return ReadersReply(owned=owned)

    return json_reply(await call.live.run_checking_grants(call.team, listing))
