"""More published packages, from different fields, in the manner of `test_libraries.py`."""

import numpy as np
import pandas as pd
from packages.ways import check, every_way


def samples():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(12, 3))
    return features, features @ [1.0, -2.0, 0.5] + rng.normal(0.0, 0.3, 12)


WEIGHTS = [[0.8, -1.5, 0.3], [1.2, -2.4, 0.9], [0.1, 0.4, -0.6]]


@every_way
def test_scikit_learn_metrics_of_a_linear_model(way):
    from sklearn.metrics import log_loss, mean_squared_error, r2_score

    features, targets = samples()

    def loss(weights):
        fitted = features @ weights
        chance = 1 / (1 + np.exp(-fitted))
        error = mean_squared_error(targets, fitted) - r2_score(targets, fitted)
        return error + log_loss(targets > 0, chance)

    check(loss, WEIGHTS, way)


@every_way
def test_scikit_learn_pairwise_kernels(way):
    from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel

    features, targets = samples()

    def score(scales):
        scaled = features * scales
        return targets @ (rbf_kernel(scaled, gamma=0.3) + cosine_similarity(scaled)) @ targets

    check(score, WEIGHTS, way)


@every_way
def test_scikit_learn_fitted_pipeline(way):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    features, targets = samples()
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(features, targets > 0)
    check(lambda x: model.predict_proba(x.reshape(1, -1))[0, 1], WEIGHTS, way)


@every_way
def test_scikit_learn_gaussian_process_prediction(way):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    model = GaussianProcessRegressor(RBF(1.5) + WhiteKernel(0.1), optimizer=None).fit(*samples())

    def upper_bound(x):
        mean, deviation = model.predict(x[None], return_std=True)
        return mean[0] + 2 * deviation[0]

    check(upper_bound, WEIGHTS, way)


@every_way
def test_colour_difference_of_two_paints(way):
    import colour

    def difference(rgb):
        lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb))
        return colour.delta_E(lab, [52.0, 18.0, -24.0], method="CIE 2000")

    check(difference, [[0.7, 0.2, 0.3], [0.1, 0.5, 0.8], [0.02, 0.6, 0.25]], way)


@every_way
def test_control_closed_loop_gain(way):
    import control

    def gain(p):
        stiffness, damping, feedback = p
        plant = control.ss([[0.0, 1.0], [-stiffness, -damping]], [[0.0], [1.0]], [[1.0, 0.0]], 0.0)
        return np.abs(control.feedback(plant, feedback)(1.3j))

    check(gain, [[2.0, 0.4, 1.5], [3.5, 0.9, 0.6], [1.2, 0.2, 2.5]], way)


@every_way
def test_filterpy_tracking_likelihood(way):
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    readings = np.cumsum(np.random.default_rng(0).normal(0.5, 0.4, 6))

    def log_likelihood(p):
        tracker = KalmanFilter(dim_x=2, dim_z=1)
        tracker.F = np.array([[1.0, 1.0], [0.0, p[0]]])
        tracker.H = np.array([[1.0, 0.0]])
        tracker.R *= p[1]
        tracker.Q = Q_discrete_white_noise(dim=2, dt=1.0, var=p[2])
        total = 0.0
        for reading in readings:
            tracker.predict()
            tracker.update(reading)
            total += tracker.log_likelihood
        return total

    check(log_likelihood, [[0.9, 0.1, 0.5], [0.7, 0.05, 0.2], [0.95, 0.3, 1.1]], way)


@every_way
def test_geographiclib_length_of_a_flight(way):
    from geographiclib.geodesic import Geodesic

    def distance(p):
        return Geodesic.WGS84.Inverse(p[0], p[1], 51.47, -0.45)["s12"]

    check(distance, [[40.64, -73.78], [1.36, 103.99], [-33.95, 18.6]], way)


@every_way
def test_ht_heat_exchanger_duty(way):
    import ht

    def duty(p):
        reynolds, area, flow = p
        film = ht.Nu_conv_internal(Re=reynolds, Pr=4.3, eD=1e-4) * 0.63 / 0.02
        exchanger = ht.effectiveness_NTU_method(
            mh=flow, mc=1.45, Cph=1860.0, Cpc=4180.0, Thi=130.0, Tci=15.0, UA=film * area
        )
        return exchanger["Q"]

    check(duty, [[2.0e4, 0.8, 5.2], [6.5e4, 0.4, 2.1], [1.3e4, 1.5, 4.0]], way)


@every_way
def test_numpy_financial_value_of_a_loan(way):
    import numpy_financial as npf

    def value(p):
        rate, discount, principal = p
        interest = npf.ipmt(rate, np.arange(1, 13), 12, principal)
        payment = npf.pmt(rate, 12, principal)
        return npf.npv(discount, interest) + npf.fv(discount, 12, payment, 0.0)

    check(value, [[0.01, 0.004, 2500.0], [0.006, 0.008, 900.0], [0.02, 0.003, 4000.0]], way)


@every_way
def test_pvlib_yield_of_a_tilted_panel(way):
    import pvlib

    times = pd.date_range("2021-06-21 08:00", periods=5, freq="2h", tz="UTC")
    site = pvlib.location.Location(48.0, 8.0, altitude=200.0)
    sun, sky = site.get_solarposition(times), site.get_clearsky(times, model="simplified_solis")

    def energy(p):
        tilt, azimuth, wind = p
        light = pvlib.irradiance.get_total_irradiance(
            tilt,
            azimuth,
            sun["apparent_zenith"],
            sun["azimuth"],
            sky["dni"],
            sky["ghi"],
            sky["dhi"],
        )["poa_global"]
        cell = pvlib.temperature.faiman(light, 22.0, wind)
        return pvlib.pvsystem.pvwatts_dc(light, cell, 300.0, -0.004).sum()

    check(energy, [[30.0, 170.0, 2.0], [45.0, 210.0, 4.5], [15.0, 120.0, 1.0]], way)


@every_way
def test_sgp4_height_of_a_satellite(way):
    """The model that is written in Python, not the compiled one."""
    from sgp4.model import WGS72, Satrec

    def height(p):
        eccentricity, inclination, motion = p
        satellite = Satrec()
        satellite.sgp4init(
            WGS72, "i", 5, 25000.5, 2.8e-5, 0.0, 0.0, eccentricity, 1.1, inclination, 0.3, motion, 2
        )
        _, position, _ = satellite.sgp4_tsince(95.0)
        return position[2]

    check(height, [[0.01, 0.9, 0.062], [0.05, 0.6, 0.055], [0.12, 1.4, 0.047]], way)


@every_way
def test_transforms3d_pose_of_a_tool(way):
    from transforms3d import affines, euler, quaternions

    def reach(angles):
        turn = quaternions.qmult(
            euler.euler2quat(*angles), quaternions.axangle2quat([1, 2, 0], 0.4)
        )
        pose = affines.compose([0.1, 0.2, 0.3], quaternions.quat2mat(turn), [1.0, 2.0, 0.5])
        _, rotation, _, _ = affines.decompose(pose)
        return (
            np.dot(euler.mat2euler(rotation), [1.0, 2.0, 3.0]) + quaternions.mat2quat(rotation)[1]
        )

    check(reach, [[0.1, 0.2, 0.3], [0.7, -0.4, 1.1], [-0.5, 0.6, 0.4]], way)


@every_way
def test_windpowerlib_output_of_a_turbine(way):
    from windpowerlib import power_output, wind_speed

    measured = pd.Series([3.1, 5.4, 7.2, 6.3, 4.4])
    speeds = pd.Series([0.0, 3.0, 6.0, 9.0, 12.0, 25.0])
    powers = pd.Series([0.0, 20.0, 450.0, 1500.0, 2300.0, 2350.0])

    def output(p):
        at_hub = wind_speed.logarithmic_profile(measured, 10.0, p[0], p[1])
        return power_output.power_curve(at_hub, speeds, powers).mean()

    check(output, [[100.0, 0.15], [135.0, 0.03], [80.0, 0.4]], way)
