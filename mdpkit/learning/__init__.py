"""This package lets agents learn a model from sampled steps, and measures them against the optimum.

- `protocol` defines `Agent`, which is all that a new agent needs. `agents`, `control` and
  `prediction` hold the bundled ones, and `tabular` what they share.
- `training.learn` checks a call, and `scheduling` spreads its runs over threads or an executor.
- A run in progress is a `trial.Trial`. `driver` plays it by calling any agent's methods. `compiled`
  gives the same numbers faster for the six classes of `agents`, through `kernels`.
- `run.Run` is the result. Its `curves` are compared with the exact values from `truth`.
"""

from mdpkit.analysis.statistics import Estimate as Estimate
from mdpkit.learning.agents import ActionValueAgent as ActionValueAgent
from mdpkit.learning.agents import DynaQ as DynaQ
from mdpkit.learning.agents import DynaQPlus as DynaQPlus
from mdpkit.learning.agents import ExpectedSarsa as ExpectedSarsa
from mdpkit.learning.agents import PrioritizedSweeping as PrioritizedSweeping
from mdpkit.learning.agents import QLearning as QLearning
from mdpkit.learning.agents import Sarsa as Sarsa
from mdpkit.learning.control import DoubleQLearning as DoubleQLearning
from mdpkit.learning.control import MonteCarloControl as MonteCarloControl
from mdpkit.learning.control import NStepSarsa as NStepSarsa
from mdpkit.learning.control import SarsaLambda as SarsaLambda
from mdpkit.learning.curves import Curve as Curve
from mdpkit.learning.prediction import MonteCarloPrediction as MonteCarloPrediction
from mdpkit.learning.prediction import Prediction as Prediction
from mdpkit.learning.prediction import TDPrediction as TDPrediction
from mdpkit.learning.protocol import Agent as Agent
from mdpkit.learning.protocol import Task as Task
from mdpkit.learning.protocol import decay as decay
from mdpkit.learning.protocol import labels as labels
from mdpkit.learning.run import Run as Run
from mdpkit.learning.run import Snapshot as Snapshot
from mdpkit.learning.run import curves_of as curves_of
from mdpkit.learning.training import learn as learn
