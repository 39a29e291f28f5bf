"""Robotics: inverse-kinematics cost of a Denavit-Hartenberg arm kept in a class."""

import numpy as np
from numpy.random import default_rng

GOAL = np.array([0.5, 0.3, 0.6])
LINKS = [(0.0, np.pi / 2, 0.4), (0.5, 0.0, 0.0), (0.4, -np.pi / 2, 0.0), (0.1, 0.3, 0.2)]


class Arm:
    def __init__(self, links):
        self.links = links
        self.q = np.zeros(len(links))
        self.joints = np.zeros((len(links) + 1, 3))
        self.pose = np.identity(4)

    def move(self, dq):
        self.q += dq
        self.pose = np.identity(4)
        for i, (a, twist, d) in enumerate(self.links):
            c, s = np.cos(self.q[i]), np.sin(self.q[i])
            ct, st = np.cos(twist), np.sin(twist)
            self.pose = self.pose @ np.array(
                [
                    [c, -s * ct, s * st, a * c],
                    [s, c * ct, -c * st, a * s],
                    [0, st, ct, d],
                    [0, 0, 0, 1],
                ]
            )
            self.joints[i + 1] = self.pose[:3, 3]


def loss(x):
    arm = Arm(LINKS)
    arm.move(x)
    miss = np.linalg.norm(arm.joints[-1] - GOAL)
    tilt = np.cross(arm.pose[:3, 2], [0.0, 0.0, 1.0])
    heading = np.arctan2(arm.joints[2, 1], arm.joints[2, 0])
    return miss + 0.1 * tilt.dot(tilt) + 0.05 * heading**2


def example():
    return default_rng(0).uniform(-0.8, 0.8, 4)
