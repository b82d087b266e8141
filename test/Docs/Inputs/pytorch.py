import transformers
from transformers import AutoModelForCausalLM

name = "llama"
sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "vocab_size": 10}
config = transformers.LlamaConfig(num_hidden_layers=1, **sizes)
AutoModelForCausalLM.from_config(config).save_pretrained(name)
