import cupy
import host_cusolver

__getattr__ = cupy.lifted_module(host_cusolver.SCIPY).__getattribute__
