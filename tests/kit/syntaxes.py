"""Objects in other transfer syntaxes, encoded by programs other than our decoder."""

import copy
from io import BytesIO

from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from tests.kit.objects import encoded
from tests.kit.programs import run

# Each with the dcmtk command that makes it, and the option with which storescu sends it as it is.
SYNTAXES = {
    uid.ExplicitVRLittleEndian: (("dcmconv", "+te"), "-xe"),
    uid.ExplicitVRBigEndian: (("dcmconv", "+tb"), "-xb"),
    uid.DeflatedExplicitVRLittleEndian: (("dcmconv", "+td"), "-xd"),
    uid.RLELossless: (("dcmcrle",), "-xr"),
    uid.JPEGLosslessSV1: (("dcmcjpeg", "+e1"), "-xs"),
    uid.JPEGLossless: (("dcmcjpeg", "+el"), None),
    uid.JPEGLSLossless: (("dcmcjpls", "+el"), "-xt"),
    uid.JPEGLSNearLossless: (("dcmcjpls", "+en", "+un"), "-xu"),
    uid.JPEG2000Lossless: (None, "-xv"),
    uid.JPEG2000: (None, "-xw"),
}


def in_syntax(dataset, syntax, folder):
    if command := SYNTAXES[syntax][0]:
        (folder / "plain").write_bytes(encoded(dataset))
        run(*command, folder / "plain", folder / "coded")
        return (folder / "coded").read_bytes()
    dataset = copy.deepcopy(dataset)
    lossy = {"irreversible": True, "quality_layers": [4]} if syntax == uid.JPEG2000 else {}
    Image.fromarray(dataset.pixel_array).save(stream := BytesIO(), "JPEG2000", no_jp2=True, **lossy)
    dataset.add_new("PixelData", "OB", encapsulate([stream.getvalue()]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return encoded(dataset)
