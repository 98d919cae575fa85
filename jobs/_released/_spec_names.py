MOVED: dict[str, str] = {
    "jobs.plan.signatures:FOLLOWS_FROM_OTHERS": "jobs.plan.signatures:DERIVED_VARIABLES",
    "jobs.spec.components:take_keys": "jobs.spec.components:inherit_keys",
    "jobs.spec.job:AnyCase": "jobs.spec._fields:AnyCase",
    "jobs.spec.job:AssetType": "jobs.spec._fields:AssetType",
    "jobs.spec.job:Count": "jobs.spec._fields:Count",
    "jobs.spec.passed:PassedJob.put_back": "with_own_keys",
    "jobs.spec.passed:lift": "jobs.spec._azure_only:to_azure_only_document",
    "jobs.spec.passed:lift_automl_data": "jobs.spec._azure_only:move_automl_data_to_inputs",
    "jobs.spec.script_arguments": "jobs.spec.script",
    "jobs.spec.script_arguments:ScriptArguments.pass_on": "add_flag",
    "jobs.spec.text:FALSE_SPACES": "jobs.spec.text:SPACE_LOOKALIKES",
    "jobs.spec.validation:STAND_INS": "jobs.spec.known_keys:PLACEHOLDERS",
}
