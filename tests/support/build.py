"""Running a function from the output of `sam build`, under awslambdaric, against a small Runtime API."""

import json
import os
import subprocess
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

IS_THERE = "SAM_BUILD" in os.environ
FOLDER = Path(os.environ.get("SAM_BUILD", "")).absolute()


def invoke(function, event):
    answers = []

    class RuntimeApi(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(event).encode()
            self.send_response(200)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "1")
            self.send_header("Lambda-Runtime-Deadline-Ms", int(time.time() + function.timeout_secs) * 1000)
            self.send_header("Lambda-Runtime-Invoked-Function-Arn", function.arn)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            answers.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(202)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), RuntimeApi) as api:
        environment = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "PYENV_"))}
        environment |= function.environment | {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": function.name,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": f"{FOLDER / 'here/CoreLayer/python'}:{FOLDER / 'awslambdaric'}",
        }
        # Without site-packages, so that whatever the layer lacks is missed.
        command = [os.environ["PYTHON_3_13"], "-S", "-m", "awslambdaric", function.handler]
        code = FOLDER / "arm64" / function.arn.rpartition("-")[2]
        with subprocess.Popen(command, cwd=code, env=environment) as runtime:
            api.timeout = 1
            while not answers and runtime.poll() is None:
                api.handle_request()
            runtime.kill()
    [(path, answer)] = answers
    assert path.endswith("/invocation/1/response"), answer
    return answer
