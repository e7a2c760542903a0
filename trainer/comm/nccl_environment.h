/* The variables that NCCL reads when it starts. */
#pragma once

/*
 * Keeps NCCL's communicators non-blocking, and has its choice of network and its warnings printed. Call it once, before
 * the GPU is opened, since the driver's threads read the environment.
 */
void nccl_prepare_environment(void);
