"""The `transformers` engine: any causal LM whose cache can drop rejected rows exactly."""
