from .catalogue import load as load
from .catalogue import names as names
from .study.model import Model as Model
from .study.observing import Choice as Choice
from .study.observing import ObserverTask as ObserverTask
from .study.observing import Rating as Rating
from .study.task import Role as Role
