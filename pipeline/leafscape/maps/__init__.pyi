from .distributions import pixel_distribution as pixel_distribution
from .distributions import region_distribution as region_distribution
from .estimator import TraitRegressor as TraitRegressor
from .sites import read_sites as read_sites
