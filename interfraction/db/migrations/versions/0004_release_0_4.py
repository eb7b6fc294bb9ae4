"""This is the schema of release 0.4.0, the first."""

from alembic import op

from interfraction.db.migrations.tables import create_table, key

revision = "0004"
down_revision = None


def upgrade() -> None:
    """Create every table in an empty database."""
    _objects()
    _courses()
    _results()
    _models()
    _accounts()


def _objects() -> None:
    create_table(
        "patients", text="dicom_id name audit_key?", time="settle_at?", unique="dicom_id", indexed="settle_at audit_key"
    )
    create_table(
        "series",
        key("patient_id", "patients"),
        text="uid patient_name birth_date model station frame_uid problem? digest?",
        truth="is_cbct dismissed receiving",
        time="received_at acquired_at? doubted_until?",
        json="plan_uids image_uids stack grid",
        unique="patient_id uid",
        indexed="uid frame_uid acquired_at received_at",
    )
    create_table(
        "objects",
        key("patient_id?", "patients"),
        key("series_id?", "series"),
        text="digest kind uid set_aside?",
        time="received_at",
        json="details",
        flag="outdated",
        unique="digest",
        indexed="uid set_aside outdated",
    )
    create_table(
        "structure_sets",
        key("patient_id", "patients"),
        key("series_id?", "series", "SET NULL"),
        key("object_id?", "objects"),
        text="origin author label digest reviewed_by?",
        time="stored_at reviewed_at?",
    )
    create_table(
        "contours",
        key("structure_set_id", "structure_sets"),
        text="name kind note",
        json="colour loop_sizes",
        real="slab_mm?",
        binary="points",
    )
    create_table(
        "listings",
        key("patient_id", "patients"),
        text="series_uid",
        json="image_uids",
        time="changed_at",
        unique="patient_id series_uid",
    )
    create_table("pulls", text="peer problem?", time="finished_at", whole="objects", unique="peer")


def _courses() -> None:
    create_table("aliases", text="site name organ", json="rivals", unique="site name")
    create_table("courses", key("patient_id", "patients"), text="site", json="goals?")
    create_table(
        "plans",
        key("course_id", "courses"),
        key("structure_set_id", "structure_sets"),
        key("series_id", "series"),
        text="label problem?",
        json="organ_choices",
    )
    create_table(
        "fractions", key("course_id", "courses"), day="day", whole="scan_day number? planned?", unique="course_id day"
    )
    create_table(
        "scans",
        key("series_id", "series"),
        key("plan_id?", "plans", "SET NULL"),
        key("fraction_id?", "fractions", "SET NULL"),
        key("reg_id?", "objects", "SET NULL"),
        text="state reason? inputs? ticket?",
        truth="plan_is_chosen",
        flag="same_patient",
        json="plan_dose?",
        time="submitted_at? heartbeat_at?",
        whole="attempts",
        unique="series_id",
        indexed="state",
    )
    create_table("decisions", key("scan_id", "scans"), text="choice note decided_by", time="decided_at", flag="void")
    create_table(
        "deliveries",
        key("scan_id", "scans"),
        key("structure_set_id", "structure_sets"),
        text="destination state requested_by reason?",
        truth="approved",
        time="requested_at due_at? sent_at?",
        whole="attempts",
        json="object_uids",
        indexed="due_at",
    )


def _results() -> None:
    create_table(
        "results",
        key("scan_id", "scans"),
        key("automatic_id", "structure_sets"),
        key("placed_id", "structure_sets"),
        text="inputs folder sct_series_uid engine device match_source",
        time="contoured_at",
        real="outline_mm?",
        indexed="folder sct_series_uid",
    )
    create_table("findings", key("result_id", "results"), text="code message organ?", whole="severity")
    create_table(
        "organ_changes",
        key("result_id", "results"),
        text="organ role",
        truth="truncated",
        real="volume_cc? planned_volume_cc shift_from_plan_mm? dice_to_plan? smbd_to_plan_mm? "
        "hd95_to_plan_mm? confidence?",
    )
    create_table(
        "organ_accuracies",
        key("result_id", "results"),
        key("reviewed_set_id", "structure_sets"),
        text="organ",
        truth="unchanged",
        real="volume_cc reviewed_volume_cc centroid_shift_mm dice? jaccard? smbd_mm? msd_mm? rms_mm? hd95_mm?",
    )
    create_table(
        "daily_doses",
        key("result_id", "results"),
        text="wanted made? problem? radiation? beam?",
        flag="is_owed is_chained is_accumulated",
        whole="delivered? total?",
        time="claimed_at?",
        real="depth_mm?",
        json="record?",
        unique="result_id",
        indexed="is_owed",
    )


def _models() -> None:
    create_table(
        "site_models",
        text="site kind state folder inputs label? reason? promoted_by? rolled_back_by?",
        json="trained_on gate",
        whole="rival_id?",
        time="begun_at promoted_at? rolled_back_at?",
    )
    create_table(
        "personal_models",
        key("plan_id", "plans"),
        text="plan_key state folder label? reason?",
        json="reviews",
        whole="attempts started_from?",
        time="heartbeat_at",
        indexed="state",
    )


def _accounts() -> None:
    create_table(
        "users",
        text="name role password_hash? subject?",
        flag="by_oidc disabled",
        whole="failures",
        time="locked_until?",
        unique="name",
    )
    create_table(
        "sign_ins", key("user_id", "users"), text="digest", truth="is_link by_link", time="expires_at", unique="digest"
    )
    create_table(
        "audit", text="actor action detail patient_key?", time="at", whole="scan?", indexed="at patient_key scan"
    )
    refusal = "'The audit trail is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            op.execute(f"CREATE TRIGGER no_{change} BEFORE {change} ON audit BEGIN SELECT RAISE(ABORT, {refusal}); END")
    else:
        body = f"$$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        op.execute(f"CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS {body}")
        op.execute("CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit EXECUTE FUNCTION refuse()")
