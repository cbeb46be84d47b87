"""Physical models: from formulas, through tables that one kernel runs, to a fitted model."""
