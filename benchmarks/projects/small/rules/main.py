from modelmake import export

for number in range(12):
    export(
        f"net{number}",
        model="nets.py:make",
        config={"number": number},
        inputs={"input": "float32[batch,3,32,32]"},
    )
