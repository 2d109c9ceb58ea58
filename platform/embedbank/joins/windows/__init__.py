"""Window aggregates and pooled history over each entity's earlier events."""
