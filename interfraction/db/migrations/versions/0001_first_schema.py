"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "patients",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("dicom_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("settle_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_patients")),
        sa.UniqueConstraint("dicom_id", name=op.f("uq_patients_dicom_id")),
    )
    op.create_index(op.f("ix_patients_settle_at"), "patients", ["settle_at"], unique=False)
    op.create_table(
        "courses",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["patient_id"], ["patients.id"], name=op.f("fk_courses_patient_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_courses")),
    )
    op.create_index(op.f("ix_courses_patient_id"), "courses", ["patient_id"], unique=False)
    op.create_table(
        "series",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("birth_date", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("station", sa.Text(), nullable=False),
        sa.Column("is_cbct", sa.Boolean(), nullable=False),
        sa.Column("acquired_at", sa.DateTime(), nullable=True),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("dismissed", sa.Boolean(), nullable=False),
        sa.Column("receiving", sa.Boolean(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("frame_uid", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("plan_uids", sa.JSON(), nullable=False),
        sa.Column("image_uids", sa.JSON(), nullable=False),
        sa.Column("stack", sa.JSON(), nullable=False),
        sa.Column("grid", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["patient_id"], ["patients.id"], name=op.f("fk_series_patient_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_series")),
        sa.UniqueConstraint("patient_id", "uid", name=op.f("uq_series_patient_id_uid")),
    )
    op.create_index(op.f("ix_series_frame_uid"), "series", ["frame_uid"], unique=False)
    op.create_index(op.f("ix_series_patient_id"), "series", ["patient_id"], unique=False)
    op.create_index(op.f("ix_series_uid"), "series", ["uid"], unique=False)
    op.create_table(
        "fractions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("scan_day", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["course_id"], ["courses.id"], name=op.f("fk_fractions_course_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_fractions")),
        sa.UniqueConstraint("course_id", "day", name=op.f("uq_fractions_course_id_day")),
    )
    op.create_index(op.f("ix_fractions_course_id"), "fractions", ["course_id"], unique=False)
    op.create_table(
        "objects",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=True),
        sa.Column("series_id", sa.Integer(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("set_aside", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["patient_id"], ["patients.id"], name=op.f("fk_objects_patient_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_objects_series_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_objects")),
        sa.UniqueConstraint("digest", name=op.f("uq_objects_digest")),
    )
    op.create_index(op.f("ix_objects_patient_id"), "objects", ["patient_id"], unique=False)
    op.create_index(op.f("ix_objects_series_id"), "objects", ["series_id"], unique=False)
    op.create_index(op.f("ix_objects_set_aside"), "objects", ["set_aside"], unique=False)
    op.create_table(
        "structure_sets",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=True),
        sa.Column("object_id", sa.Integer(), nullable=True),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.DateTime(), nullable=False),
        sa.Column("reviewed_by", sa.Text(), nullable=True),
        sa.Column("reviewed_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(
            ["object_id"], ["objects.id"], name=op.f("fk_structure_sets_object_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["patient_id"], ["patients.id"], name=op.f("fk_structure_sets_patient_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["series_id"], ["series.id"], name=op.f("fk_structure_sets_series_id"), ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_structure_sets")),
    )
    op.create_index(op.f("ix_structure_sets_object_id"), "structure_sets", ["object_id"], unique=False)
    op.create_index(op.f("ix_structure_sets_patient_id"), "structure_sets", ["patient_id"], unique=False)
    op.create_index(op.f("ix_structure_sets_series_id"), "structure_sets", ["series_id"], unique=False)
    op.create_table(
        "contours",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("structure_set_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("colour", sa.JSON(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("slab_mm", sa.Double(), nullable=True),
        sa.Column("loop_sizes", sa.JSON(), nullable=False),
        sa.Column("points", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["structure_set_id"], ["structure_sets.id"], name=op.f("fk_contours_structure_set_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_contours")),
    )
    op.create_index(op.f("ix_contours_structure_set_id"), "contours", ["structure_set_id"], unique=False)
    op.create_table(
        "plans",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("structure_set_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("organ_choices", sa.JSON(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["course_id"], ["courses.id"], name=op.f("fk_plans_course_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_plans_series_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["structure_set_id"], ["structure_sets.id"], name=op.f("fk_plans_structure_set_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_plans")),
    )
    op.create_index(op.f("ix_plans_course_id"), "plans", ["course_id"], unique=False)
    op.create_index(op.f("ix_plans_series_id"), "plans", ["series_id"], unique=False)
    op.create_index(op.f("ix_plans_structure_set_id"), "plans", ["structure_set_id"], unique=False)
    op.create_table(
        "scans",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("plan_id", sa.Integer(), nullable=True),
        sa.Column("fraction_id", sa.Integer(), nullable=True),
        sa.Column("reg_id", sa.Integer(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("plan_is_chosen", sa.Boolean(), nullable=False),
        sa.Column("inputs", sa.Text(), nullable=True),
        sa.Column("submitted_at", sa.DateTime(), nullable=True),
        sa.Column("ticket", sa.Text(), nullable=True),
        sa.Column("heartbeat_at", sa.DateTime(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["fraction_id"], ["fractions.id"], name=op.f("fk_scans_fraction_id"), ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["plan_id"], ["plans.id"], name=op.f("fk_scans_plan_id"), ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["reg_id"], ["objects.id"], name=op.f("fk_scans_reg_id"), ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_scans_series_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_scans")),
        sa.UniqueConstraint("series_id", name=op.f("uq_scans_series_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_scans_fraction_id"), "scans", ["fraction_id"], unique=False)
    op.create_index(op.f("ix_scans_plan_id"), "scans", ["plan_id"], unique=False)
    op.create_index(op.f("ix_scans_reg_id"), "scans", ["reg_id"], unique=False)
    op.create_index(op.f("ix_scans_state"), "scans", ["state"], unique=False)
    op.create_table(
        "results",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("scan_id", sa.Integer(), nullable=False),
        sa.Column("automatic_id", sa.Integer(), nullable=False),
        sa.Column("placed_id", sa.Integer(), nullable=False),
        sa.Column("inputs", sa.Text(), nullable=False),
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("sct_series_uid", sa.Text(), nullable=False),
        sa.Column("engine", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("match_source", sa.Text(), nullable=False),
        sa.Column("contoured_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["automatic_id"], ["structure_sets.id"], name=op.f("fk_results_automatic_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["placed_id"], ["structure_sets.id"], name=op.f("fk_results_placed_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["scan_id"], ["scans.id"], name=op.f("fk_results_scan_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_results")),
    )
    op.create_index(op.f("ix_results_automatic_id"), "results", ["automatic_id"], unique=False)
    op.create_index(op.f("ix_results_placed_id"), "results", ["placed_id"], unique=False)
    op.create_index(op.f("ix_results_scan_id"), "results", ["scan_id"], unique=False)
    op.create_index(op.f("ix_results_sct_series_uid"), "results", ["sct_series_uid"], unique=False)
    op.create_table(
        "findings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("severity", sa.Integer(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("organ", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("fk_findings_result_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_findings")),
    )
    op.create_index(op.f("ix_findings_result_id"), "findings", ["result_id"], unique=False)
    op.create_table(
        "organ_accuracies",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("reviewed_set_id", sa.Integer(), nullable=False),
        sa.Column("organ", sa.Text(), nullable=False),
        sa.Column("unchanged", sa.Boolean(), nullable=False),
        sa.Column("volume_cc", sa.Double(), nullable=False),
        sa.Column("reviewed_volume_cc", sa.Double(), nullable=False),
        sa.Column("centroid_shift_mm", sa.Double(), nullable=False),
        sa.Column("dice", sa.Double(), nullable=True),
        sa.Column("jaccard", sa.Double(), nullable=True),
        sa.Column("smbd_mm", sa.Double(), nullable=True),
        sa.Column("msd_mm", sa.Double(), nullable=True),
        sa.Column("rms_mm", sa.Double(), nullable=True),
        sa.Column("hd95_mm", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("fk_organ_accuracies_result_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["reviewed_set_id"],
            ["structure_sets.id"],
            name=op.f("fk_organ_accuracies_reviewed_set_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_organ_accuracies")),
    )
    op.create_index(op.f("ix_organ_accuracies_result_id"), "organ_accuracies", ["result_id"], unique=False)
    op.create_index(op.f("ix_organ_accuracies_reviewed_set_id"), "organ_accuracies", ["reviewed_set_id"], unique=False)
    op.create_table(
        "organ_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("organ", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("volume_cc", sa.Double(), nullable=True),
        sa.Column("planned_volume_cc", sa.Double(), nullable=False),
        sa.Column("truncated", sa.Boolean(), nullable=False),
        sa.Column("shift_from_plan_mm", sa.Double(), nullable=True),
        sa.Column("dice_to_plan", sa.Double(), nullable=True),
        sa.Column("smbd_to_plan_mm", sa.Double(), nullable=True),
        sa.Column("hd95_to_plan_mm", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("fk_organ_changes_result_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_organ_changes")),
    )
    op.create_index(op.f("ix_organ_changes_result_id"), "organ_changes", ["result_id"], unique=False)
