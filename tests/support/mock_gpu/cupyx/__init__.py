from host_cusolver import errstate

__all__ = ["errstate"]
