"""vLLM's own model classes and loaders, without a GPU.

It is told that it has a Hopper, so it picks its schemes and kernels for that one. The parameters
are in the CPU's memory, and nothing is run. Import this before any other part of vLLM.
"""

# ruff: noqa: E402

import os
import sys
import tempfile
from contextlib import contextmanager
from unittest.mock import MagicMock

os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
os.environ |= {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_CACHE_ROOT": tempfile.mkdtemp()}
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # with this, it keeps Triton though that finds no GPU
for library in "_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C":  # they need the driver
    sys.modules[f"vllm.{library}"] = MagicMock()
sys.modules["flashinfer"] = None  # vLLM does without it

import torch

torch.ops._C = torch.ops._moe_C = torch.library.register_fake = MagicMock()
torch.cuda.Stream = torch.cuda.Event = MagicMock

import humming.device
from vllm.platforms.cuda import NonNvmlCudaPlatform
from vllm.platforms.interface import DeviceCapability

from vllm import platforms


class Hopper(NonNvmlCudaPlatform):
    device_type, dist_backend = "cpu", "gloo"
    get_device_capability = staticmethod(lambda device_id=0: DeviceCapability(9, 0))
    get_device_name = staticmethod(lambda device_id=0: "NVIDIA H100")
    get_device_total_memory = staticmethod(lambda device_id=0: 80 << 30)
    num_compute_units = staticmethod(lambda device_id=0: 132)
    device_count = staticmethod(lambda: 1)
    is_pin_memory_available = staticmethod(lambda: False)


platforms._current_platform = platforms.current_platform = Hopper()
# On a Hopper vLLM prefers Humming's kernels to Marlin's, and they take other folders.
humming.device.current_device._value = MagicMock(sm_version=90, sm_major=9, sm_minor=0)

from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.models import registry
from vllm.utils.torch_utils import set_default_torch_dtype

from vllm import distributed

registry._run_in_subprocess = lambda job: job()


@contextmanager
def built(folder, **arguments):
    """The model that `vllm serve` builds, before it loads the weights, and a list of those."""
    arguments |= {"skip_tokenizer_init": True, "enforce_eager": True, "max_model_len": 64}
    config = EngineArgs(model=str(folder), **arguments).create_engine_config()
    with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
        if not torch.distributed.is_initialized():
            meeting = f"file://{os.environ['VLLM_CACHE_ROOT']}/rendezvous"
            distributed.init_distributed_environment(1, 0, meeting, 0, "gloo")
        distributed.destroy_model_parallel()
        distributed.initialize_model_parallel()
        loader = get_model_loader(config.load_config)
        model = loader.create_model(vllm_config=config, model_config=config.model_config, prefix="")
        yield model, list(loader.get_all_weights(config.model_config, model))
