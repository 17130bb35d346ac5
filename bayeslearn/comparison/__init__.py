"""Whatever needs several fits: Bayes factors, comparison tables and subset search."""
