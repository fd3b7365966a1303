"""The deep team."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_result, make, play
from hypothesis import given
from hypothesis import strategies as st

import fedgym
from fedgym.agents import AsyncDQN, AsyncNLSVIUCB, AsyncThompson, Independent, Pooled, RandomAgent
from fedgym.agents.deep.choices import Choices
from fedgym.agents.deep.inputs import Convolutions
from fedgym.agents.deep.messages import GOES_ON, LAST, TERMINATES
from fedgym.agents.deep.replay import Recording, Replay
from fedgym.agents.deep.training import returns
from fedgym.federation.seams import Step

SHARES = pytest.mark.parametrize("share", ["rows", "weights"])
slow = pytest.mark.slow
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_returns_are_those_worked_out_by_hand():
    """Two steps, of which the second is not the best, and terminates."""
    q = np.array([[1.0, 2], [5, 3], [9, 9]])[:, None, None]
    blocks = {
        "kind": np.array([[GOES_ON], [TERMINATES], [LAST]]),
        "levels": np.array([1, 1, 0])[:, None, None],
        "reward": np.array([[1.0], [10], [0]]),
        "legal": np.ones(q.shape, bool),
        "explores": np.ones((3, 1), bool),
    }
    last = 10 - 0.5 * (5 - 3)
    first = 1 + 0.9 * 5 + 0.9 * (0.9 / 2) * (last - 3)
    assert returns(q, blocks, 0.9, gap=0.5)[:, 0] == pytest.approx([first, last])
    blocks["explores"][:] = False
    peng = 1 + 0.9 * (0.1 * 5 + 0.9 * 10)
    assert returns(q, blocks, 0.9, gap=0.5)[:, 0] == pytest.approx([peng, last])
    blocks["legal"][1, ..., 0] = False
    assert returns(q, blocks, 0.9, 0)[0, 0] == pytest.approx(1 + 0.9 * (0.1 * 3 + 0.9 * 10))


@given(st.lists(st.sampled_from("....tcu"), min_size=1, max_size=60), st.integers(0, 9))
def test_a_replay_buffer_holds_the_latest_steps_each_before_its_next_observation(events, seed):
    recording, replay = Recording(Choices(spaces.Discrete(2)), np.dtype(float)), Replay(70)
    x = 0
    for event in events * 3 + ["u"]:  # a step may terminate, be cut short, or end an upload
        seen = np.array([[x], [x + 1]], float)
        recording.append(Step(seen[0], 0, x, seen[1], None, event == "t", event == "c"))
        x += 1 if event in ".u" else 10
        if event == "u":
            replay.add(recording.take())
    places, kinds, _ = replay.blocks(np.random.default_rng(seed), 64, 8, 1)
    xs, rewards = replay.columns["x"][places, 0], replay.columns["reward"][places]
    assert len(replay.columns["x"]) <= 70
    assert (rewards == xs)[kinds != LAST].all()
    assert (np.diff(xs, axis=0)[kinds[:-1] == GOES_ON] == 1).all()


@slow
@pytest.mark.parametrize("unit", [1e-12, 1e15])
def test_it_opens_a_lock_in_any_units(unit):
    env = gym.wrappers.TransformReward(make("CombinationLock", horizon=4), lambda r: unit * r)
    result = fedgym.run(AsyncDQN(env, seed=0), env, steps=2000, eval_every=500, seed=0)
    assert result.evaluations["return"].max() > 0.7 * unit


@slow
def test_widths_shrink_where_it_has_been_and_exploring_fades():
    task = fedgym.Task(spaces.Discrete(3), spaces.Discrete(2))
    agent, played = AsyncDQN(task, seed=0), []
    for _ in range(1500):
        agent.observe(0, action := agent.act(0), action, 0, True, False)
        played.append(action)
    values, widths = agent.estimate(np.arange(3))
    assert values[0] == pytest.approx([0, 1], abs=0.05)
    assert 10 * widths[0].max() < widths[1:].min()
    assert np.mean(played[:20]) < np.mean(played[-500:]) > 0.88


@pytest.mark.parametrize("actions", [spaces.Discrete(4), spaces.MultiDiscrete([4, 4])])
def test_before_any_training_it_tries_each_action_that_leads_nowhere(actions):
    agent, played = AsyncDQN(fedgym.Task(spaces.Discrete(1), actions), alpha=1e9, seed=0), []
    for _ in range(80):
        agent.observe(0, action := agent.act(0), 0, 0, False, False)
        played.append(np.ravel(action))
    for levels in np.transpose(played):
        assert np.bincount(levels, minlength=4).min() >= 15


class Aim(gym.Env):
    """One step, which pays most for the action that an observation's first entry shows."""

    def __init__(self, shown, actions):
        self.observation_space, self.action_space = shown, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = int(self.np_random.integers(2))
        flat = np.zeros(spaces.flatdim(self.observation_space))
        flat[: len(flat) // 2 + 1] = self.goal
        self.obs = spaces.unflatten(self.observation_space, flat)
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.obs, -float(np.mean(np.abs(action - self.goal))), True, False, {}


@slow
@pytest.mark.parametrize(
    ("shown", "actions"),
    [
        (spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([3, 5], start=[-1, 0])),
        (spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Box(0, 1)), spaces.Box(0, 1, (1, 2))),
        (spaces.Box(0, 255, (24, 24, 3), np.uint8), spaces.Discrete(3, start=-1)),
    ],
)
@SHARES
def test_it_learns_in_any_spaces(shown, actions, share):
    """An action that ignores the observation misses by 0.5 at best."""
    team = AsyncDQN(env := Aim(shown, actions), n_agents=2, share=share, seed=0)
    fedgym.run(team, env, steps=600, seed=0)
    seen = {env.reset(seed=seed) and env.goal: env.obs for seed in range(20)}
    assert np.mean([np.abs(team.predict(seen[goal])[0] - goal) for goal in (0, 1)]) < 0.4


@slow
def test_an_image_among_other_parts_gets_a_cnn_and_is_stored_as_bytes():
    image = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    shown = spaces.Dict(image=image, lights=spaces.MultiBinary(2))
    team = AsyncDQN(env := Aim(shown, spaces.Discrete(2)), seed=0)
    assert fedgym.run(team, env, steps=300, eval_every=300, seed=0).evaluations["return"].max() == 0
    assert team.server.trainer.replay.columns["x"].dtype == np.uint8
    assert len(team.server.model("").flat) < 128 * spaces.flatdim(image)  # one dense layer's


@pytest.mark.parametrize("shape", [(30, 40), (3, 30, 40), (30, 40, 3), (4, 30, 40, 3)])
def test_a_pixel_moves_only_the_features_at_its_place(shape):
    """The first layer's kernels are 8 × 8, and 4 apart."""
    images = torch.zeros(2, *shape)
    images[1].movedim((at := shape.index(30), at + 1), (0, 1))[29 - 2, 0] = 1
    network = Convolutions(shape)
    network.layers = network.layers[:1]
    plain, moved = network(images.flatten(1))
    assert (plain - moved).abs().sum(0).gt(1e-4).nonzero().tolist() == [[5, 0]]


@pytest.mark.parametrize("n", [256, 257, 70_000])
def test_a_discrete_observation_is_stored_exactly(n):
    agent = AsyncDQN(fedgym.Task(spaces.Discrete(n, start=-5), spaces.Discrete(1)))
    agent.observe(n - 6, 0, 0, n - 6, True, False)
    assert agent.learners[0].upload().x.item() == n - 1


@pytest.mark.parametrize("entry", [0.7, 300, -1])
def test_what_a_byte_cannot_hold_is_refused(entry):
    agent = AsyncDQN(fedgym.Task(spaces.Box(0, 255, (2,), np.uint8), spaces.Discrete(2)))
    with pytest.raises(ValueError, match=f"has the entry {entry}"):
        agent.observe(np.zeros(2), 0, 0, np.array([1, entry]), False, False)
    assert agent.steps_taken == 0


@pytest.mark.parametrize("cls", [AsyncDQN, RandomAgent])
@pytest.mark.parametrize(
    "actions",
    [
        spaces.MultiDiscrete([[3, 5]], np.int8, start=[[-1, 0]]),
        spaces.MultiDiscrete([3, 2], np.uint32),
        spaces.Box(-2, 3, (2, 2), np.float32),
    ],
    ids=str,
)
def test_actions_are_in_their_space(cls, actions):
    agent = cls(env := Aim(spaces.Box(0, 1, (2,)), actions), seed=0)
    result = fedgym.run(agent, env, steps=20, eval_every=20, seed=0)
    assert len(set(result.returns)) > 2
    assert actions.contains(agent.predict(env.obs)[0])


@slow
def test_images_are_stored_as_bytes_and_reach_an_encoder_in_their_own_shape():
    shown, shapes = spaces.Box(0, 255, (84, 84, 4), np.uint8), set()

    class Pool(torch.nn.Module):
        def forward(self, images):
            shapes.add(images.shape[1:])
            return images.mean((1, 2))

    team = AsyncDQN(env := Aim(shown, spaces.Discrete(2)), encoder=Pool(), seed=0)
    fedgym.run(team, env, steps=16, seed=0)
    replay = team.server.trainer.replay
    assert shapes == {shown.shape}
    assert replay.columns["x"].dtype == np.uint8
    assert 2**29 < replay.capacity * 84 * 84 * 4 <= 2**30


@slow
@SHARES
def test_it_keeps_to_masks_and_goes_on_as_the_saved_one_over_a_network(share, tmp_path):
    env = make("HardQLearning", max_episode_steps=7, strict=True)
    parts = {"aggregate": "median", "compress": fedgym.Quantize(4)} if share == "weights" else {}
    team = AsyncDQN(env, n_agents=3, share=share, buffer_size=200, seed=0, **parts)
    result = fedgym.run(team, env, steps=700, seed=0, network=fedgym.Network(3, 0.2))
    assert result.exchanges[-1] > 5
    assert team.steps_taken == 700
    team.save(tmp_path / "team")
    teams = team, fedgym.load(tmp_path / "team"), copy.deepcopy(team)
    first, *others = (fedgym.run(each, env, steps=600, seed=1) for each in teams)
    for other in others:
        assert_same_result(first, other)


@slow
def test_with_weights_no_row_leaves_and_a_robust_rule_bears_a_faulty_agent():
    env = Aim(spaces.Box(0, 1, (2,)), spaces.Discrete(2))
    faulty = {0: lambda update: update * np.nan}
    team = AsyncDQN(env, n_agents=4, share="weights", aggregate="median", faulty=faulty, seed=0)
    found = fedgym.run(team, env, steps=1600, eval_every=800, seed=0).evaluations
    assert found["return"].iloc[-1] == 0
    uploads, model = team.server.uploads, team.server.latest
    assert team.server.samples >= 100 * uploads
    assert team.traffic.bytes_up == pytest.approx(uploads * model.flat.nbytes, rel=0.01)


@slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_pessimism_stays_with_the_log(device):
    task = fedgym.Task(spaces.Discrete(1), spaces.Discrete(2))
    zeros = np.zeros(200, int)
    log = fedgym.Log(zeros, zeros, zeros - 1.0, next_observations=zeros, terminated=zeros == 0)
    careful = AsyncDQN(task, exploration="pessimism", beta=3, discount=0.9, device=device, seed=0)
    assert careful.fit(log).predict(0)[0] == 0
    assert careful.estimate(0)[0][0] == pytest.approx(-1, abs=0.05)


@slow
def test_pessimism_takes_no_value_below_the_least_return():
    seen = np.random.default_rng(0).normal(size=(301, 8))
    log = fedgym.Log(seen[:-1], np.arange(300) % 2, np.ones(300), None, seen[1:], np.zeros(300))
    task = fedgym.Task(spaces.Box(-9, 9, (8,), float), spaces.Discrete(2))
    careful = AsyncDQN(task, exploration="pessimism", beta=30, discount=0.9, seed=0).fit(log)
    assert np.median(careful.estimate(seen)[0]) == pytest.approx(1, abs=0.5)


@slow
@pytest.mark.parametrize("n_sites", [1, 2])
def test_with_weights_a_log_counts_in_full_however_many_sites_it_has(n_sites):
    task, zeros = fedgym.Task(spaces.Discrete(1), spaces.Discrete(1)), np.zeros(200, int)
    log = fedgym.Log(
        zeros, zeros, zeros + 5, None, zeros, zeros == 0, sites=np.arange(200) % n_sites
    )
    team = AsyncDQN(task, n_agents=4, share="weights", discount=0.9, seed=0).fit(log)
    assert team.estimate(0)[0] == pytest.approx([5], abs=0.2)


@slow
def test_a_robust_rule_says_that_a_log_has_too_few_sites():
    task, zeros = fedgym.Task(spaces.Discrete(1), spaces.Discrete(1)), np.zeros(200, int)
    team = AsyncDQN(task, n_agents=4, share="weights", aggregate="median", discount=0.9)
    with pytest.warns(UserWarning, match="waits for more sites"):
        team.fit(fedgym.Log(zeros, zeros, zeros + 5, None, zeros, zeros == 0))


@slow
@pytest.mark.parametrize("cls", [AsyncNLSVIUCB, AsyncThompson, Independent, Pooled])
def test_neural_with_a_discount_is_the_same_learner(cls):
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    team = cls(env, n_agents=2, functions="neural", discount=0.9, seed=0)
    fedgym.run(team, env, steps=100, seed=0)
    assert type(team.learners[0]) is type(AsyncDQN(env).learners[0])
    assert team.server.samples > 0


@pytest.mark.parametrize(
    ("cls", "options", "cause"),
    [
        (AsyncDQN, {"share": "sums"}, "'weights'"),
        (AsyncDQN, {"aggregate": "median"}, 'share="weights"'),
        (AsyncDQN, {"exploration": "inverse_gap"}, "'pessimism'"),
        (AsyncDQN, {"encoder": torch.nn.Linear(9, 9)}, "encoder cannot take"),
        (AsyncDQN, {"device": "abacus"}, "device"),
        (AsyncNLSVIUCB, {"functions": "neural", "discount": 0.9, "ridge": 1}, "ridge has no"),
    ],
)
def test_what_has_no_meaning_is_refused(cls, options, cause):
    with pytest.raises(ValueError, match=cause):
        cls(gym.make("CartPole-v1"), **options)


def test_a_reward_past_single_precision_is_refused():
    agent = AsyncDQN(fedgym.Task(spaces.Discrete(1), spaces.Discrete(2)))
    with pytest.raises(ValueError, match="reward_limits"):
        agent.observe(0, 0, 1e21, 0, True, False)


@pytest.mark.parametrize("functions", ["tabular", "neural"])
def test_an_endless_task_is_learnt(functions):
    task = fedgym.Task(spaces.Discrete(1), spaces.Discrete(2))
    agent = AsyncNLSVIUCB(task, functions=functions, discount=0.5, seed=0)
    for _ in range(300):
        agent.observe(0, action := agent.act(0), action, 0, False, False)
    assert agent.predict(0)[0] == 1


@pytest.mark.parametrize("cls", [AsyncNLSVIUCB, Independent])
def test_on_an_endless_task_every_agent_plays(cls):
    team = cls(env := gym.make("MountainCar-v0").unwrapped, n_agents=3, discount=0.9, seed=0)
    assert fedgym.run(team, env, steps=30, seed=0).lengths.tolist() == [10] * 3


def test_under_a_time_limit_agents_take_turns_by_the_episode():
    endless = gym.make("MountainCar-v0").unwrapped
    team = AsyncNLSVIUCB(endless, n_agents=3, discount=0.9, seed=0)
    result = fedgym.run(team, gym.wrappers.TimeLimit(endless, 20), steps=30, seed=0)
    assert result.lengths.tolist() == [20, 10]


def pay(agent, reward, steps):
    for _ in range(steps):
        agent.observe(0, 0, reward, 0, True, False)


SINGLE = fedgym.Task(spaces.Discrete(1), spaces.Discrete(1))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_learns_where_the_caller_has_turned_gradients_off(mode):
    agent = AsyncDQN(SINGLE, seed=0)
    with mode():
        pay(agent, 5, 200)
        assert agent.estimate(0)[0] == pytest.approx([5], abs=0.5)


@SHARES
def test_an_upload_that_is_taken_back_joins_the_next(share):
    plain, hindered = (AsyncDQN(SINGLE, share=share, alpha=1e9, seed=0) for _ in range(2))
    pay(plain, 1, 128), pay(hindered, 1, 128)
    hindered.learners[0].take_back(hindered.learners[0].upload())
    for agent in (plain, hindered):
        pay(agent, 3, 16)
        agent.exchange(0)
        assert agent.server.samples == agent.learners[0].n_sent == 144
    assert hindered.estimate(0)[0] == pytest.approx(plain.estimate(0)[0], rel=1e-3)


@slow
def test_under_a_robust_rule_the_busiest_agent_never_decides_alone():
    team = AsyncDQN(SINGLE, n_agents=4, share="weights", aggregate="median", alpha=1e9, seed=0)
    pay(team[0], 1, 100)
    upload = team.learners[0].upload()
    for site in [0] * 100 + [1] * 100:
        team.server.add(site, upload)
    assert team.server.latest.version == 0
    team.server.add(2, upload)
    assert team.server.latest.version == 1


@slow
def test_a_diverging_team_stays_finite():
    team = AsyncDQN(SINGLE, share="weights", faulty={0: lambda update: 1e30 * update}, seed=0)
    pay(team, 1, 350)
    assert team.server.uploads > 1
    assert np.isfinite(team.estimate(0)).all()


@slow
def test_a_served_robust_rule_waits_and_a_site_has_its_own_device(deployment):
    deployment.file.write_text(
        'agent = "AsyncDQN"\nenv = "Pendulum-v1"\naggregate = "median"\ndevice = "cpu:0"'
    )
    with deployment.start().connect("north") as site:
        play([site], gym.make("Pendulum-v1"), 1)
        assert site.algorithm.call.keywords["device"] == "cpu"
    assert deployment.samples()["north"] > 0 == site.learner.model.version


@slow
def test_a_served_team_shares_weights_and_survives_restarts(deployment, tmp_path):
    deployment.file.write_text(
        'agent = "AsyncDQN"\nenv = "Pendulum-v1"\nseed = 0\nalpha = 1\n[compress]\nbits = 8'
    )
    url, env = deployment.start().url, gym.make("Pendulum-v1", max_episode_steps=130)
    token = deployment.cli("token", "add", "north")
    for sent in (100, 200):
        with fedgym.connect(url, token, state=tmp_path / "site", timeout=60) as site:
            play([site], env, 1)
        assert deployment.samples() == {"north": sent}
    assert site.learner.model.version == 2
    assert site.learner.explorer.steps == 260
    deployment.kill()
    assert deployment.start().connect("south").learner.model.version == 2


@slow
def test_replies_come_over_a_network_in_an_endless_task():
    team = AsyncDQN(env := gym.make("Pendulum-v1").unwrapped, seed=0)
    assert fedgym.run(team, env, steps=900, network=fedgym.Network(delay=1)).exchanges[-1] > 2


@needs_cuda
@SHARES
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize(
    "shown", [spaces.MultiBinary(2), spaces.Box(0, 255, (84, 84, 4), np.uint8)]
)
def test_a_team_moves_between_devices(shown, first, second, share, tmp_path):
    env = Aim(shown, spaces.Discrete(2))
    team = AsyncDQN(env, n_agents=2, share=share, device=first, seed=0)
    fedgym.run(team, env, steps=300, seed=0)
    team.save(tmp_path / "team")
    moved, obs = fedgym.load(tmp_path / "team", device=second), env.reset(seed=0)[0]
    assert {each.device.type for each in moved.learners[0].network.parameters()} == {second}
    assert np.allclose(moved.estimate(obs), team.estimate(obs), atol=0.02)
    found = fedgym.run(moved, env, steps=300, eval_every=300, seed=1).evaluations
    assert found["return"].iloc[-1] == 0


@needs_cuda
@SHARES
def test_an_encoder_on_a_gpu_draws_from_the_seed_alone(share):
    env, nn = Aim(spaces.Box(0, 1, (2,)), spaces.Discrete(2)), torch.nn
    encoder = nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.Dropout(0.1)).cuda()
    before, values = torch.cuda.get_rng_state(), []
    for _ in range(2):
        team = AsyncDQN(env, share=share, encoder=encoder, device="cuda", seed=0)
        fedgym.run(team, env, steps=300, seed=0)
        values.append(team.estimate(np.ones(2, np.float32))[0])
    assert values[0].argmax() == 1
    assert np.allclose(*values, atol=1e-4)
    assert torch.equal(before, torch.cuda.get_rng_state())
