"""The front door: the command line, `up`, the demo and the backtest."""
