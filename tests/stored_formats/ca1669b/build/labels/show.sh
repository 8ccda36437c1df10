#!/bin/sh
cat lists/labels.txt
