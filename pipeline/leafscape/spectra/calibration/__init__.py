"""What every calibration method shares: samples, folds, results and stored models."""
