from embedbank.feast_registry.declared import view_created_at

__all__ = ["view_created_at"]
