"""`ShardedVariable` under `ParameterServerStrategy`."""
