from .descriptors.describing import describe_leaves as describe_leaves
from .descriptors.describing import measure_leaves as measure_leaves
from .descriptors.estimator import EulerCurves as EulerCurves
from .outlines.finding import find_leaves as find_leaves
