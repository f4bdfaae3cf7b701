"""Join feedback that carries only an id to its query, and write ordinary labelled events."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from stream_nb.transport.base import Topic
from stream_nb.worker.runtime.group_stage import GroupStage
from stream_nb.worker.runtime.stage import Context, Progress

log = logging.getLogger(__name__)


class FeedbackStages(NamedTuple):
    """Where another group, the `owner`, joins the topic there are no stages, and its progress is `watched`."""

    stages: list[GroupStage]
    watched: list[Progress]
    owner: str | None


def feedback_stages(
    context: Context, found: Mapping[str, Topic], erased: Callable[[], frozenset[bytes]]
) -> FeedbackStages:
    topics = context.settings.topics
    if not topics.feedback:
        return FeedbackStages([], [], None)
    from stream_nb.worker.feedback.joining import Joining  # noqa: PLC0415
    from stream_nb.worker.feedback.ownership import Ownership  # noqa: PLC0415
    from stream_nb.worker.feedback.routing import Routing  # noqa: PLC0415

    ownership = Ownership(context.client, context.settings, found)
    if ownership.claim():
        routing = Routing(context, found, erased)
        return FeedbackStages([routing, Joining(context, found, routing)], [], ownership.owner)
    log.warning("%s", ownership.explanation())
    theirs = Progress("routing", [topics.feedback], group=f"{ownership.owner}.routing")
    theirs.blocked_by = ownership.explanation()
    return FeedbackStages([], [theirs] if ownership.owner else [], ownership.owner)
