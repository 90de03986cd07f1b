"""Local models by weighted environmental clustering (Guo et al.), and their rivals."""
