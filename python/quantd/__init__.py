"""The client of quantd, a quantization service."""

from .calibration import Calibration, Scales
from .client import Client
from .errors import QuantdError, QuantdWarning
from .graphs import OnnxStatistics
from .jobs import Job
from .products import Products
from .quality import Cost, LayerError, Quality
from .results import Result, Stats, Tensor

__version__ = "0.1.0"
__all__ = [
    "Calibration",
    "Client",
    "Cost",
    "Job",
    "LayerError",
    "OnnxStatistics",
    "Products",
    "Quality",
    "QuantdError",
    "QuantdWarning",
    "Result",
    "Scales",
    "Stats",
    "Tensor",
]
