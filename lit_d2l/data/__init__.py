"""The data modules, and the files behind them."""
