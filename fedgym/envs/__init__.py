"""The environments. Make them with `gym.make("fedgym/<Name>-v0")`."""

__all__: list[str] = []
