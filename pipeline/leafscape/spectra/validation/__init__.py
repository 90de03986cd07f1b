"""What every calibration method shares: samples, folds, scores, intervals and their report."""
