"""A simulated app store, and shoppers who use Warmrank as a real store's would."""
