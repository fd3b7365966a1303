"""What three sites gain by cooperating. The wines are scikit-learn's; the sites are made up."""

import numpy as np
from sklearn.datasets import load_wine

import fedgym

table = load_wine(as_frame=True).frame
table["site"] = np.random.default_rng(0).choice(["north", "south", "west"], len(table))
env = "DatasetBandit", {"data": table, "label": "target", "site": "site"}
agents = {"together": "AsyncNLinUCB(functions=kernel)", "alone": "Independent(functions=kernel)"}
print(fedgym.compare({"wine": env}, agents, seeds=3))
