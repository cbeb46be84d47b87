"""The members of the ensemble: smoothers with fixed gains, and learners on past samples."""
