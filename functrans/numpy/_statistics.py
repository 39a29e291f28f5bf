"""Order statistics, histograms and correlations."""
