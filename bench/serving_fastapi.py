"""The peer: raw f32 rows to int8 per channel, as safetensors."""

import torch
from fastapi import FastAPI, Request, Response
from safetensors.torch import save

torch.set_num_threads(1)
app = FastAPI()


async def quantize(request: Request, shape: str) -> Response:
    x = torch.frombuffer(await request.body(), dtype=torch.float32)
    x = x.view(*map(int, shape.split(",")))
    scales = torch.maximum(x.amax(1), -x.amin(1)).div_(127).clamp_min_(1e-30)
    codes = x.div_(scales[:, None]).round_().to(torch.int8)
    return Response(save({"qdata": codes, "scales": scales}), media_type="application/octet-stream")


app.add_api_route("/quantize", quantize, methods=["POST"])
