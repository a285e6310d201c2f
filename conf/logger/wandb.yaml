name: wandb
project: uat-jax
entity: null
mode: null  # online or offline; null follows WANDB_MODE
