"""A whole C-STORE conversation as bytes, which may hold what no real sender would send."""

import struct
from io import BytesIO

from pydicom.filereader import read_partial
from pynetdicom import build_context, pdu
from pynetdicom.dsutils import encode
from pynetdicom.pdu_primitives import A_ASSOCIATE, MaximumLengthNotification

from tests.kit.objects import item


def store_request(sound, content):
    """Sends the data set of the file `content` under the class and syntax of the file `sound`."""
    meta = read_partial(BytesIO(sound)).file_meta
    request, context = A_ASSOCIATE(), build_context(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID)
    context.context_id = 1
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title, request.called_ae_title = "LINAC", "INTERFRACTION"
    request.presentation_context_definition_list, request.user_information = [context], [MaximumLengthNotification()]
    command = item(
        AffectedSOPClassUID=meta.MediaStorageSOPClassUID,
        AffectedSOPInstanceUID=meta.MediaStorageSOPInstanceUID,
        CommandField=1,
        MessageID=1,
        Priority=0,
        CommandDataSetType=1,
    )
    parts = (3, encode(command, True, True)), (2, content[144 + meta.FileMetaInformationGroupLength :])
    data = b"".join(struct.pack(">BxIIBB", 4, len(part) + 6, len(part) + 2, 1, flags) + part for flags, part in parts)
    return pdu.A_ASSOCIATE_RQ(request).encode() + data + pdu.A_RELEASE_RQ().encode()
