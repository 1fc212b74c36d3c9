"""The older name for a download of weights."""

from ..hub import load_state_dict_from_url

load_url = load_state_dict_from_url
