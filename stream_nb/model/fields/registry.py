"""Every kind of field. To add one, import its settings here."""

from typing import TYPE_CHECKING, Union

from stream_nb.model.fields.base import FieldSettings
from stream_nb.model.fields.bernoulli import Bernoulli as Bernoulli
from stream_nb.model.fields.binned import Binned as Binned
from stream_nb.model.fields.categorical import Categorical as Categorical
from stream_nb.model.fields.complement import Complement as Complement
from stream_nb.model.fields.gaussian import Gaussian as Gaussian
from stream_nb.model.fields.hashed import Hashed as Hashed
from stream_nb.model.fields.multinomial import Multinomial as Multinomial
from stream_nb.model.fields.vector import Vector as Vector

# By the name that a config gives as `kind`.
KINDS: dict[str, type[FieldSettings]] = {
    name.lower(): imported
    for name, imported in list(globals().items())
    if isinstance(imported, type) and issubclass(imported, FieldSettings) and imported is not FieldSettings
}

if TYPE_CHECKING:
    AnyField = FieldSettings
else:  # msgspec picks a member of the union by its `kind`.
    AnyField = Union[*KINDS.values()]
