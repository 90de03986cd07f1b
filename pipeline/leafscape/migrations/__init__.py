"""How the stores of earlier releases are read today.

``KIND_N.py`` has ``migrate(dataset)``, which brings a store of that kind from format N to the
current one, in memory. A kind's current format is the one after its last migration.
"""
