"""Direct solvers, for the samples that prediction and correction cannot take."""
