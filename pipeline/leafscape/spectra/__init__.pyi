from .transformers import SNV as SNV
from .transformers import Absorbance as Absorbance
from .transformers import SavitzkyGolay as SavitzkyGolay
