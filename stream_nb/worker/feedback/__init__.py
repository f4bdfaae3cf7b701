"""Join feedback that carries only an id to its query, and write ordinary labelled events."""

from stream_nb.model.model import Model
from stream_nb.worker.stage import Shared, Stage


def feedback_stages(shared: Shared, model: Model) -> list[Stage]:
    if not shared.settings.topics.feedback:
        return []
    from stream_nb.worker.feedback.joining import Joining  # noqa: PLC0415
    from stream_nb.worker.feedback.routing import Routing  # noqa: PLC0415

    routing = Routing(shared, model)
    return [routing, Joining(shared, routing)]
