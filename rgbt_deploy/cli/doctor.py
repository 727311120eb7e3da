"""python -m rgbt_deploy doctor"""


def command() -> None:
    """Say what this machine can build and run, and how to install what it lacks."""
    from rgbt_deploy.bench.doctor import examine

    for finding in examine():
        print(f"{'yes' if finding.works else 'NO':>3}  {finding.subject:<26} {finding.detail}")
