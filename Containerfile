FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
# The second name is for manifests that call TensorFlow Serving's binary themselves.
RUN pip install --no-cache-dir '/source[serve]' \
    && rm -r /source \
    && printf '#!/bin/sh\nexec unflow serve --host=0.0.0.0 "$@"\n' > /usr/bin/tensorflow_model_server \
    && chmod +x /usr/bin/tensorflow_model_server \
    && mkdir /models

ENV MODEL_NAME=model MODEL_BASE_PATH=/models UNFLOW_CACHE_DIR=/tmp/unflow-cache
USER 65532:65532
EXPOSE 8500 8501
ENTRYPOINT ["unflow", "serve", "--host=0.0.0.0", "--port=8500", "--rest_api_port=8501"]
