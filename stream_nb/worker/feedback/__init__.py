"""Join feedback that carries only an id to its query, and write ordinary labelled events."""

import logging
from collections.abc import Callable, Mapping

from stream_nb.transport.base import Topic
from stream_nb.worker.runtime.stage import Context, Progress, Stage

log = logging.getLogger(__name__)


def feedback_stages(
    context: Context, found: Mapping[str, Topic], erased: Callable[[], frozenset[bytes]]
) -> tuple[list[Stage], list[Progress]]:
    """The stages to run. Where another group joins the topic there are none, and its progress is watched."""
    topics = context.settings.topics
    if not topics.feedback:
        return [], []
    from stream_nb.worker.feedback.joining import Joining  # noqa: PLC0415
    from stream_nb.worker.feedback.ownership import Ownership  # noqa: PLC0415
    from stream_nb.worker.feedback.routing import Routing  # noqa: PLC0415

    ownership = Ownership(context.client, context.settings, found)
    if ownership.claim():
        routing = Routing(context, found, erased)
        return [routing, Joining(context, found, routing)], []
    log.warning("%s", ownership.explanation())
    theirs = Progress("routing", [topics.feedback], group=f"{ownership.owner}.routing")
    theirs.blocked_by = ownership.explanation()
    watched = [theirs] if ownership.owner else []
    return [], watched
