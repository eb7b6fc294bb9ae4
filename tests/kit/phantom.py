"""An asymmetric pelvic phantom whose organs are spheres and a cylinder, in LPS millimetres."""

import numpy as np

SPHERES = {"Bladder": ((12, -22, 14), 27), "Prostate": ((-4, 6, -22), 17)}
RECTUM_AXIS, RECTUM_RADIUS, RECTUM_HALF_LENGTH = (-8, 42), 13, 30
BONES = [((70, 4, 8), 21), ((-72, -6, -10), 17), ((26, 52, 30), 11), ((-40, -40, 26), 9), ((44, -34, -32), 10)]
VOLUMES_CC = {name: 4 / 3 * np.pi * radius**3 / 1000 for name, (_, radius) in SPHERES.items()} | {
    "Rectum": np.pi * RECTUM_RADIUS**2 * 2 * RECTUM_HALF_LENGTH / 1000
}
CENTROIDS_MM = {name: centre for name, (centre, _) in SPHERES.items()} | {"Rectum": (*RECTUM_AXIS, 0)}


def cc(radius):
    """The volume of a sphere."""
    return 4 / 3 * np.pi * radius**3 / 1000


def phantom_hu(points, bladder_radius=27, bones=BONES, body=(108, 78), extra=()):
    x, y, z = np.moveaxis(points, -1, 0)

    def sphere(centre, radius):
        return np.linalg.norm(points - centre, axis=-1) - radius

    rectum = np.maximum(np.hypot(x - RECTUM_AXIS[0], y - RECTUM_AXIS[1]) - RECTUM_RADIUS, abs(z) - RECTUM_HALF_LENGTH)
    layers = [
        ((np.hypot(x / body[0], y / body[1]) - 1) * 90, -90),
        (rectum, 30),
        (sphere(SPHERES["Bladder"][0], bladder_radius), 10),
        (sphere(*SPHERES["Prostate"]), 50),
        *((sphere(*bone), 600) for bone in bones),
        *((sphere(centre, radius), hu) for centre, radius, hu in extra),
    ]
    hu = np.full(x.shape, -1000.0)
    for distance, value in layers:
        hu += (value - hu) * np.clip(0.5 - distance / 3, 0, 1)
    return hu


def circle(x, y, z, radius, points=72):
    """A polygon with the area of the circle."""
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    radius = radius * np.sqrt(2 * np.pi / points / np.sin(2 * np.pi / points))
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles), np.full(points, z)])


def sphere_contours(centre, radius, heights):
    x, y, z = centre
    return [circle(x, y, h, np.sqrt(radius**2 - (h - z) ** 2)) for h in heights if abs(h - z) < radius]


def organ_contours(heights):
    rectum = [circle(*RECTUM_AXIS, h, RECTUM_RADIUS) for h in heights if abs(h) < RECTUM_HALF_LENGTH]
    return {name: sphere_contours(*sphere, heights) for name, sphere in SPHERES.items()} | {"Rectum": rectum}
