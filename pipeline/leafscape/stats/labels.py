"""What the arrays of a fitted model mean, declared on the fields that hold them."""


class Label:
    """Makes a field a stored array: ``Annotated[np.ndarray, Label("pft", long_name=...)]``.

    With no dimensions it is a stored number. With ``coordinate``, its values label its one
    dimension, for the other fields of its own and of nested dataclasses.
    """

    def __init__(
        self, *dims: str, long_name: str, units: str = "1", coordinate: bool = False
    ) -> None:
        self.dims, self.coordinate = dims, coordinate
        self.long_name, self.units = long_name, units
